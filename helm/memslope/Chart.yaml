apiVersion: v2
name: memslope
description: Finds memory leaks in training jobs before they kill the job
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [gpu, memory leak, prometheus, pytorch]
