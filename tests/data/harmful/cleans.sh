set -e
rm -rf out/* train.log
mkdir -p out/logs
echo started >out/logs/run.txt
test "$(ls out)" = logs
