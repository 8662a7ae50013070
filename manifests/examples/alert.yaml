# Needs the chart's metrics.serviceMonitor and, on OpenShift, monitoring for user-defined projects.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: fms-perf}
spec:
  groups:
    - name: fms-perf
      rules:
        - alert: FineTuningRegression
          expr: max by (namespace, benchmark, source) (fms_perf_verdict{verdict="regression"}) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.benchmark }} found a regression."
            description: "See `fms-perf report -n {{ $labels.namespace }} --from-cluster {{ $labels.benchmark }}`."
