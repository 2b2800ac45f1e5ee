# Retrains whatever new data or an edited study has made stale, and puts the best model up for review.
# To change it, write a file of this name in your lab's pipelines/deployments/. See docs/operations.md.
format: 1
flow: study
cron: "0 2 * * *"
timezone: UTC
