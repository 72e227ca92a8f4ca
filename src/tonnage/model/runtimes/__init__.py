"""How many CPUs a container can use, judged from its image, command and environment."""
