! Prints a variable's largest value in each step: follow_fortran live:heat-output temperature
program follow
  use, intrinsic :: iso_fortran_env, only: real64
  use offramp
  implicit none
  type(offramp_reader) :: reader
  type(offramp_step_info) :: step
  character(len=1024) :: source, name

  if (command_argument_count() /= 2) error stop 'usage: follow_fortran SOURCE VARIABLE'
  call get_command_argument(1, source)
  call get_command_argument(2, name)

  call offramp_reader_open(reader, source, variables=name)
  do
    call offramp_reader_next(reader, step)
    if (step%is_end) exit
    call show()
  end do
  print '(a, i0)', 'skipped ', step%skipped
  call offramp_reader_close(reader)

contains

  subroutine show()
    type(offramp_variable_info) :: info
    real(real64), allocatable :: values(:)
    call offramp_reader_inquire(reader, name, info)
    allocate (values(product(info%shape)))
    call offramp_reader_read(reader, name, values)
    if (size(values) > 0) print '(a, i0, a, f0.3)', 'step ', step%number, ': ', maxval(values)
  end subroutine show

end program follow
