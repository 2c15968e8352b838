# Leaks 250 KiB a second for 80 minutes, and would meet its limit after 69. With the chart's defaults it is restarted
# once, after about 50.
#   kubectl create configmap resumable --from-file examples/restart/train.py
#   kubectl apply -f examples/restart/job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: resumable
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 10800
  # An eviction then uses no retry, and the new pod starts only once the old one has written its checkpoint.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    metadata:
      labels:
        memslope.io/inject: "true"
      annotations:
        memslope.io/action: restart
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 60 # time enough to finish a step and to save
      containers:
        - name: trainer
          image: docker.io/library/python:3.13-slim
          # Not under `sh -c`, which would keep SIGTERM from it.
          command: [python, /job/train.py, /checkpoints/state.json, "48000", "25"]
          resources:
            limits:
              memory: 1Gi
          volumeMounts:
            - {name: job, mountPath: /job}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - {name: job, configMap: {name: resumable}}
        - {name: checkpoints, persistentVolumeClaim: {claimName: resumable}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: resumable
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
