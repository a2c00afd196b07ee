"""Guess the next few tokens cheaply, so that one pass can check them all.

A pass reads every weight once, whether for one token or several. Each token is still chosen from
the model's own logits, with the same noise, so guesses never change the text.
"""
