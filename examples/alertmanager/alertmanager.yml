# Merge the route and the inhibit rules into your own, and point the receivers at your chat and your pager.
templates: [memslope.tmpl]

route:
  receiver: chat
  routes:
    - matchers: ['alertname=~"Memslope.+"']
      receiver: chat
      # One notification for each training job.
      group_by: [cluster, namespace, workload, workload_kind]
      group_wait: 30s
      group_interval: 5m
      repeat_interval: 12h
      routes:
        # One such route for each team that has receivers of its own. It needs `ownerLabels: [team]` in the chart's values.
        - matchers: ['team="nlp"']
          receiver: nlp-chat
          routes:
            - {matchers: ['severity="critical"'], receiver: nlp-pager, group_wait: 10s, group_interval: 1m, repeat_interval: 4h}
        - {matchers: ['severity="critical"'], receiver: pager, group_wait: 10s, group_interval: 1m, repeat_interval: 4h}

# MemslopeDiedOfMemory inhibits no page: the death of one worker does not end another's leak.
inhibit_rules:
  - source_matchers: ['alertname=~"Memslope(LeakNearLimit|LimitImminent|OOMKilled|DiedOfMemory)"']
    target_matchers: ['alertname=~"Memslope(Leak|StartsNearLimit)"']
    equal: &job [cluster, namespace, workload, workload_kind]
  - source_matchers: ['alertname=~"Memslope(LimitImminent|OOMKilled)"']
    target_matchers: ['alertname="MemslopeLeakNearLimit"']
    equal: *job
  - source_matchers: ['alertname="MemslopeOOMKilled"']
    target_matchers: ['alertname="MemslopeLimitImminent"']
    equal: *job

receivers:
  - name: chat
    slack_configs: &slack
      - &message
        api_url: https://chat.example/hook
        send_resolved: true
        # Never the default green: an alert also resolves when its job dies.
        color: '{{ if .Alerts.Firing }}danger{{ else }}#808080{{ end }}'
        title: '{{ template "memslope.title" . }}'
        title_link: '{{ (index .Alerts 0).Annotations.dashboard_url }}'
        text: '{{ template "memslope.text" . }}'
  - name: pager
    slack_configs: *slack
    webhook_configs:
      - url: https://pager.example/hook
  - name: nlp-chat
    slack_configs: &nlp-slack
      - {<<: *message, channel: "#nlp-alerts"}
  - name: nlp-pager
    slack_configs: *nlp-slack
    webhook_configs:
      - url: https://nlp-pager.example/hook
