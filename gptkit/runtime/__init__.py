"""From a bundle to tokens, text and hidden states."""
