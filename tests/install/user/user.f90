! The twin of user.c.
program user
  use, intrinsic :: iso_fortran_env, only: real64
  use offramp
  implicit none
  type(offramp_run) :: run
  type(offramp_var) :: u

  call offramp_open(run, 'sim')
  call offramp_define(run, 'u', OFFRAMP_FLOAT64, [3], u)
  call offramp_begin_step(run, 0, 0.0_real64)
  call offramp_write(u, [1.0_real64, 2.0_real64, 3.0_real64])
  call offramp_end_step(run)
  call offramp_close(run)
end program user
