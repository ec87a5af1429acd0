"""Brings the git work of an isolated copy from its mirrors to the user's repositories.

`plan` is the way in. Each repository's three `sides` are compared, and new commits are made in a
`scratch` repository. `commits` puts the run's commits on the user's branch by `tree_merge`, and
`staged` fits the index to them; or `branch` leaves all on a new branch, less what
`secret_search` finds. `other_refs` has the rest.
`new_repositories` rebuilds those that the run made.
"""
