"""What any layer may need: messages, argument checks, optional imports, threads and atomic writes."""
