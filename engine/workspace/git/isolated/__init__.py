"""Gives an isolated run its git, which neither touches the user's repositories nor needs them.

The sandbox has private git directories, as in a shared workspace. Each is synced with a `mirror`,
a repository of Crenel's that takes the place of the user's, and both borrow from `pins`. So a
mirror holds only checked data, which `git.apply` later brings to the user. `session` is the way in.
"""
