from fms_perf.cli.app import main

main()
