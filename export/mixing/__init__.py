"""Mixed precision: which layers of an FP16 or INT8 graph must stay in float32."""
