"""Reads CSV and similar tables, as Grafana, nvidia-smi, spreadsheets and people write them. Start at reader.py."""
