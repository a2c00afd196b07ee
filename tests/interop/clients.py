"""Running a client in its own environment, and what it should say."""

import subprocess

SENTENCE = 'The T in GPT stands for "Truly Great Power".'
SENTENCE_IDS = [464, 309, 287, 402, 11571, 6296, 329, 366, 51, 34715, 3878, 4333, 1911]


def output_lines(*command, folder=None):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
