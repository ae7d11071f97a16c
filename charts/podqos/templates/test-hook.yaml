{{- $args := list "status" "--webhook-only" "-n" .Values.test.namespace }}
{{- $rules := `- {apiGroups: [""], resources: [pods], verbs: [create]}` }}
{{ include "podqos.hook" (dict "root" . "component" "test" "hook" "test" "args" $args "namespace" .Values.test.namespace "rules" $rules) }}
