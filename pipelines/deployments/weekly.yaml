# Times the champion again, and fails as `Regressed` if it has become slower than `registry.regression` allows.
# To change it, write a file of this name in your lab's pipelines/deployments/. See docs/operations.md.
format: 1
flow: retime
cron: "0 12 * * 0"
timezone: UTC
