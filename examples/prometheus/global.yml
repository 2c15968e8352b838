# With scrape.yml after it, this is a whole prometheus.yml. docs/quickstart.md uses it so.
global:
  scrape_interval: 15s
  evaluation_interval: 30s
rule_files: [rules.yml]
