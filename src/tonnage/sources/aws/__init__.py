"""AWS: the client that ECS and CloudWatch use too, and EC2's instance types."""
