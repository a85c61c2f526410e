"""Training a local judge, and the GoEmotions encoder for evaluation."""
