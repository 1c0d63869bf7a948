repo:
  namespace: offramp
