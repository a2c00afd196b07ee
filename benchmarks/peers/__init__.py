"""gptkit beside transformers, optimum, CTranslate2 and llama.cpp. docs/speed.md has the method."""
