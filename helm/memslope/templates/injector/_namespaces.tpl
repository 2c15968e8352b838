{{/* The namespaces that the webhook serves, as a list of match expressions. */}}
{{- define "memslope.servedNamespaces" -}}
{{- $injector := .Values.injector -}}
{{- $excluded := concat (list "kube-system" "kube-public" "kube-node-lease") $injector.excludedNamespaces | uniq -}}
{{- $all := list (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $excluded) -}}
{{- range $key, $value := $injector.namespaceSelector.matchLabels }}
{{- $all = append $all (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- concat $all ($injector.namespaceSelector.matchExpressions | default list) | toYaml -}}
{{- end -}}

{{/* The same, as a label selector string. */}}
{{- define "memslope.servedNamespaces.text" -}}
{{- $terms := list -}}
{{- range include "memslope.servedNamespaces" . | fromYamlArray }}
{{- $term := printf "%s %s (%s)" .key (lower .operator) (join "," .values) }}
{{- $terms = append $terms (get (dict "Exists" .key "DoesNotExist" (print "!" .key)) .operator | default $term) }}
{{- end }}
{{- join "," $terms -}}
{{- end -}}
