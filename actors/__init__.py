"""The game loop, the self-play worker and the replay buffer, for any game."""
