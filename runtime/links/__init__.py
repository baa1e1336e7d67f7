"""Links to the car's own software: ROS 2 topics, MQTT, logs that grow and bags of verdicts."""
