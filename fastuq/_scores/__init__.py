"""Rules, forecast types, and the verbs that apply one to the other."""
