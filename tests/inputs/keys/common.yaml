labels: {zone: a}
