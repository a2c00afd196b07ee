"""Looking inside GPT-2: gptkit against TransformerLens."""
