"""From a recording alone to who spoke when."""
