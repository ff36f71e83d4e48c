"""Text: the tokenizers that models own, the tokenizer of the scores, and GloVe."""
