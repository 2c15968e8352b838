"""CSV and its kin, as Grafana, nvidia-smi, spreadsheets and people write them."""
