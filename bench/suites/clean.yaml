description: Clean accuracy and latency, with no attack.
