# Scrapes servers that were started with `--metrics-listen ADDR:9150`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - prometheus-alerts.yml

scrape_configs:
  # The alert rules select on this job name.
  - job_name: utsuwa
    static_configs:
      - targets: ["127.0.0.1:9150"]
