"""Deciding and learning. Nothing here touches a socket, a file, a thread or a clock."""
