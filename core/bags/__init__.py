"""ROS bags and their messages, with no ROS installed."""
