# Leaks 1 MiB a second until its limit kills it, after about 16 minutes.
apiVersion: batch/v1
kind: Job
metadata:
  name: leaky
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels:
        memslope.io/inject: "true"
      annotations:
        memslope.io/sustain: 1m # in place of 10m, to see it sooner
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: docker.io/library/python:3.13-slim
          command:
            - python
            - -c
            - |
              import time
              kept = []
              while len(kept) < 2048:
                  kept.append(b"x" * 2**20)
                  time.sleep(1)
          resources:
            limits:
              memory: 1Gi
