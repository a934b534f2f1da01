"""Inverse reinforcement learning through structured classification (Klein, Geist, Piot and Pietquin)."""
