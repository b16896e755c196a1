"""The folders that commands write their results to, and the code that reads them."""
