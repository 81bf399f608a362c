maxPods: 50
