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
        memslope.io/inject: "true" # asks for the sidecar
      annotations:
        memslope.io/sustain: 1m # in place of 10m, to see the verdict sooner
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: docker.io/library/python:3.13-slim
          command: [python, /app/train.py]
          volumeMounts:
            - {name: script, mountPath: /app}
          resources:
            limits:
              memory: 1Gi
      volumes:
        - {name: script, configMap: {name: trainer-script}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: trainer-script
data:
  train.py: |
    import time

    history = []
    for step in range(8192):
        batch = b"x" * 2**18
        loss = batch.count(b"y")
        history.append((loss, batch))  # The leak: each batch is kept with its loss.
        time.sleep(0.25)
