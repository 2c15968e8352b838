{{/*
The pieces of an alert's text. What changes while an alert fires cannot be among its labels, so the text asks for it.
Each is on one line, and has no space to spare.
*/}}

{{/* Sets $job to a selector of the alert's job. */}}
{{- define "memslope.text.job" -}}
<% $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind %>
{{- end -}}

{{/* The latest of a recorded figure of the job's worst memory, as a query. */}}
{{- define "memslope.text.figure" -}}
(printf "last_over_time(workload:memslope_worst:{{ . }}{%s}[1h])" $job)
{{- end -}}

{{- define "memslope.text.worst" -}}
<% range query (print "topk(1, " {{ include "memslope.text.figure" "timestamp" }} ")") %>
{{- end -}}

{{/* ` rank 3 workers: host memory +1.2 GiB/h since 14:05 UTC` */}}
{{- define "memslope.text.growth" -}}
{{ include "memslope.text.worst" . }}
{{- "" }}<% if .Labels.rank %> rank <% .Labels.rank %><% else if .Labels.process %> <% .Labels.process %><% else %> pod <% .Labels.pod %><% end %>
{{- "" }}<% with .Labels.group %> <% . %><% end %>:{{ " " }}
{{- "" }}<% if eq .Labels.resource "shm" %>/dev/shm<% else if eq .Labels.resource "gpu" %>GPU <% with .Labels.gpu %><% . %> <% end %>memory<% else %>host memory<% end %>
{{- "" }}<% end %>
{{- "" }}<% $rate := {{ include "memslope.text.figure" "slope_bytes_per_second" }} %>
{{- "" }}<% range query (print $rate " / 2^20 >= 1") %> +<% printf "%.1f" .Value %> MiB/s<% else %>
{{- "" }}<% range query (print $rate " * 3600 / 2^30 >= 1") %> +<% printf "%.1f" .Value %> GiB/h<% else %>
{{- "" }}<% range query (print $rate " * 3600 / 2^20") %> +<% printf "%.0f" .Value %> MiB/h<% end %><% end %><% end %>
{{- "" }}<% $onset := {{ include "memslope.text.figure" "onset_timestamp_seconds" }} %>
{{- "" }}<% range query (print $onset " > time() - 72000") %> since <% slice (humanizeTimestamp .Value) 11 16 %> UTC<% else %>
{{- "" }}<% range query $onset %> since <% slice (humanizeTimestamp .Value) 0 16 %> UTC<% end %><% end %>
{{- end -}}

{{/* `, limit in 3 h`, if there is a forecast. */}}
{{- define "memslope.text.forecast" -}}
<% $left := {{ include "memslope.text.figure" "seconds_to_limit" }} %>
{{- "" }}<% range query (print $left " < 120") %>, limit in <% printf "%.0f" .Value %> s<% else %>
{{- "" }}<% range query (print $left " / 60 < 90") %>, limit in <% printf "%.0f" .Value %> min<% else %>
{{- "" }}<% range query (print $left " / 3600 < 48") %>, limit in <% printf "%.2g" .Value %> h<% else %>
{{- "" }}<% range query (print $left " / 86400 < 1e5") %>, limit in <% printf "%.0f" .Value %> days<% end %><% end %><% end %><% end %>
{{- end -}}

{{- define "memslope.text.summary" -}}
{{ include "memslope.text.job" . }}<% $labels.namespace %>/<% $labels.workload %>{{ include "memslope.text.growth" . }}{{ include "memslope.text.forecast" . }}
{{- end -}}

{{/* `The worst is train.py (pid 41) in container trainer of pod ft-0. It leaks in 8 pods.` */}}
{{- define "memslope.text.where" -}}
{{ include "memslope.text.job" . }}{{ include "memslope.text.worst" . }}The worst is{{ " " }}
{{- "" }}<% if .Labels.process %><% with .Labels.group %>the <% . %> of <% end %><% .Labels.process %> (pid <% .Labels.pid %>) <% end %>
{{- "" }}in <% with .Labels.container %>container <% . %> of <% end %>pod <% .Labels.pod %>.<% end %>
{{- "" }}<% range query (printf "count(count by (pod) (container:memslope_leaking:seconds_to_limit{%s})) > 1" $job) %> <% .Value %> pods leak.<% end %>
{{- end -}}

{{/* ` Cause: retained-tensors: tensors, held by the list losses. Next: ...`, for the worst memory. */}}
{{- define "memslope.text.why" -}}
<% range query (printf "topk(1, memslope_container_diagnosis_info{%s} and on (pod, container, resource, gpu) topk(1, %s))" $job {{ include "memslope.text.figure" "timestamp" }}) %>
{{- "" }}<% if .Labels.cause %> Cause: <% .Labels.cause %>: <% .Labels.evidence %>.<% else %> Likely causes: <% .Labels.likely %>.<% end %> Next: <% .Labels.next_step %><% end %>
{{- end -}}
