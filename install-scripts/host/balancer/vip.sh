#!/bin/sh
start_unit kbs-vip "$verb"
