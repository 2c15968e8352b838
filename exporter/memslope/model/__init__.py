"""The typed records that pass between collectors, analysis and views. No I/O."""
