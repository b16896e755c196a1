"""The loading of one trained model that the user names, and its use on new text."""
