"""The Recurrent Image Captioner (Liu, Yang, Shen, Duan and Shen, 2016). Equation numbers are the
paper's, and docs/recurrent.md gives the reason for each reading of them."""
