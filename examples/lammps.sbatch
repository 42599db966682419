#!/bin/bash
# Submit from a PFS directory that holds melt.lmp.
#SBATCH --nodes=3
#SBATCH --nvm-staging

mpirun lmp -in melt.lmp -log none -var restart "$NVM_STAGING_DIR/melt.*.restart"
