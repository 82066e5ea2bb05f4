# The project file that the three pipelines expect at the top of the repository.
version: 1
base: registry.example.com/os/base:13
baseName: registry.example.com/os/base:13
cacheRepo: registry.example.com/os/cache
pools:
  worker:
    to: registry.example.com/os/worker:latest
    # Butane files, and plain MachineConfigs if there are any.
    paths: [configs]
