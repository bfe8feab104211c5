"""What a model can call: functions, delegation and the built-in tools."""
