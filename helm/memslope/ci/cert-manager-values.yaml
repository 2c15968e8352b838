agent: {runAsNonRoot: true}
injector: {replicas: 1, certManager: {enabled: true}}
