"""Detection of errors, slow responses, changes of traffic and deploys."""
