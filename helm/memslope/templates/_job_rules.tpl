{{/* The rules of a ClusterRole that reads the activeDeadlineSeconds and the start time of a pod's job. */}}
{{- define "memslope.jobRules" -}}
# To read the deadline of a pod's job.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get]
- apiGroups: [kubeflow.org]
  resources: [pytorchjobs, mpijobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs]
  verbs: [get]
{{- end -}}
