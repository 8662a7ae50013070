apiVersion: v2
name: fms-perf
description: Is the new fine-tuning image slower or hungrier, is that real, and why?
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
