"""ResourceQuotas: which jobs have room for sidecars, and which cannot make their pods because of sidecars."""
