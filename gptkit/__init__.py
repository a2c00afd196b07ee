"""gptkit"""
